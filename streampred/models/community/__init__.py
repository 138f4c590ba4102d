"""The `community` model and the classifiers that it shares with the community study."""
