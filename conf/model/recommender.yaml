name: recommender
