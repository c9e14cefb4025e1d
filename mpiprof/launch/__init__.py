"""From a site and a job to a script, and the control of that script."""
