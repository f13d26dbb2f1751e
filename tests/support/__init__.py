"""What the layers' tests share."""
