"""Server-rendered pages. They work without their one script, and load nothing from elsewhere."""
