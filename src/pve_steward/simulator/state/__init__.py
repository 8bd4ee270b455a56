"""What a simulated cluster holds, as plain data that tests may read and edit."""
