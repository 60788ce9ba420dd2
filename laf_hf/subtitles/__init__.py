"""From a recogniser's timed words to WebVTT or SRT."""
