"""Weigh several sources of evidence by labels that they did not see, for any kind of job."""
