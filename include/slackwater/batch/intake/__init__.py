"""What the API and the queue do with work: accept it, book it and cancel it, each exactly once."""
