"""Mission reports and actions that the console and `/admin` share."""
