"""What is stored: run folders, checkpoints and their migrations, and loading a trained model."""
