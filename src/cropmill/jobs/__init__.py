"""What a job does: train, evaluate or find a learning rate."""
