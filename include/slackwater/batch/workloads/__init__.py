"""What runs a job in a cluster: a pod, or an object such as a Job whose controller makes the pods."""
