"""IdentityService: the anonymous id of one harness home."""
