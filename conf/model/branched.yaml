name: branched
