"""Triggers: the waiting that is done in the triggerer."""
