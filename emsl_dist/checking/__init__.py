"""How good a result is: from the labels alone (`review`) or against a truth (`evaluation`)."""
