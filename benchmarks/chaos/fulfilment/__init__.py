"""The fulfilment example under the same faults, with webhooks and undos that go wrong."""
