"""The grid watch: which endpoints leave a stressed site, where they go, and when they return."""
