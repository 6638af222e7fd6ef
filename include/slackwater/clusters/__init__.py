"""What Slackwater installs and runs in each cluster: manifests, signals, the scheduler extender and the power agent."""
