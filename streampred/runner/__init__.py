"""The read loop: journal, process, publish and checkpoint."""
