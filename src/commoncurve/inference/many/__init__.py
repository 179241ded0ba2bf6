"""What can be asked of many outcomes at once."""
