"""The two ways to a certificate: `certify` from an archive, and `design` from a model."""
