"""From a trial's config to the settings of each of its rounds."""
