"""Work against an OpenAI-compatible server. It starts in a pod, so it imports neither pandas nor SQLAlchemy."""
