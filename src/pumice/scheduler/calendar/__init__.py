"""Reservation objects: nodes that are booked for some queues, or for maintenance."""
