"""What the console and `/admin` both show of missions, and do to them."""
