"""Small tools that every package may use. Each module stands alone, and is imported by its own name."""
