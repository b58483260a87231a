/* The rotations of lj.linalg.givens_update as a compiled loop, which touches only the triangle. */
#include <math.h>

void add_rows(double *restrict factor, double *restrict rows, long m, long count)
{
    for (double *row = rows; row < rows + count * (m + 1); row += m + 1)
        for (long j = 0; j < m; j++) {
            double *upper = factor + j * (m + 1);
            double length = sqrt(upper[j] * upper[j] + row[j] * row[j]);
            if (length == 0)
                continue;
            double c = upper[j] / length, s = row[j] / length;
            for (long k = j; k <= m; k++) {
                double above = upper[k], below = row[k];
                upper[k] = c * above + s * below;
                row[k] = c * below - s * above;
            }
        }
}
