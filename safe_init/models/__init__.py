"""What is known or learned of a plant, and the invariant sets that go with it."""
