"""Files: logs that users bring, objects that they save, and the reports that commands write."""
