"""What happens when a pipeline is edited: fingerprints, their record in a folder, and rebuilding."""
