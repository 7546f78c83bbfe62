"""K_inf, Kullback-Leibler balls, and random draws."""
