"""From a T1w scan to tissue maps, labels and volumes."""
