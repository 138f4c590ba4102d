"""Ranking of targets and pairs at any moment, from the links before it."""

lazy from streampred.ranking.model import Queries, RankingModel
lazy from streampred.ranking.recommender import Recommender
lazy from streampred.ranking.scores import PairScores, compute_scores
