"""`kanfif-edge serve`: runs a model unattended, from an inbox and HTTP to a journal and the downlink."""
