"""Making room: who must go, or be waited for, so that a pod or a whole gang can start."""
