"""Using a trained model: a run's, a pretrained one, or an adapter on its base."""
