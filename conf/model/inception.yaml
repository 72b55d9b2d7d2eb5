name: inception
