"""Identity, attachments, feedback and pre-step interceptors for AI agent harnesses, over gRPC."""
