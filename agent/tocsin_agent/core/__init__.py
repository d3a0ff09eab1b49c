"""The one path from values to alarms. Time comes in as an argument, in epoch milliseconds."""
