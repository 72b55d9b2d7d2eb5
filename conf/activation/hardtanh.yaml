name: hardtanh
