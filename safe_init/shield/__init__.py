"""The wrappers that put a certificate's filter in front of a plant."""
