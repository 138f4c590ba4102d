"""The source of `streampred serve`: the bodies of POST /api/links."""
