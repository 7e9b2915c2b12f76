"""What a measurement needs: meters, histograms, test data and probes of the host."""
