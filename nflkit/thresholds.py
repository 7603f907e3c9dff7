"""Every number that decides which rows belong together, or a verdict on a feature or a model.

docs/files.md and docs/audit.md have the rules that use them. A number that only bounds the work, such as the size of a
sample, stands beside the code that does that work.
"""

from nflkit.data import FEWEST_ROWS as FEWEST_ROWS  # for a group's accuracy, a second stage, or a word to be common

# Rows that belong together
NEAR_COPY = 0.75  # the share of a text's words that it has from another
SHORTEST_FRAGMENT = 8  # words. A shorter text must also make up most of the other.
COMMON_TEXTS, COMMON_SHARE = 20, 0.01  # a passage in more texts than both may be a signature
OWN_PASSAGE = 4  # the words in a row that a text needs beside a signature, to say something of its own
FEWEST_GROUPS = 10  # a column of a pair with fewer different texts holds topics
LARGEST_GROUP = 0.1  # of the rows: several keys together join no more

# What a feature explains is how much more of its label's rows it is in than of the others.
EXPLAINS_SOME = 0.1  # enough for a feature that a model learns, although its meaning does not explain it
EXPLAINS_MUCH = 0.25  # enough for one that is merely gone from production, or that only production makes suspect

# Counting
ENOUGH_ROWS = 30  # for a verdict on a feature, a theme of a label, or a balanced sample
CLEAR, LIKELY = 3.0, 2.0  # standard errors: for a finding, and for a doubt
USUALLY = 0.9  # the share that counts as nearly all

# A feature's score. It measures the feature's log-odds ratio against what its meaning predicts.
WORD_VARIANCE, FAMILY_VARIANCE, OTHER_VARIANCE = 0.05, 0.3, 0.8  # of the ratio around that prediction
RARE_VARIANCE = 2.0  # is added, over the root of the feature's rows, since a rare word's embedding says less
STRONG_VARIANCE = 0.1  # is added, times the square of the prediction
FAMILY_SIZES = (6, 18, 54, 162)  # words
TIGHT_FAMILY = 1.5  # how much longer the mean of a family's unit vectors is than that of unrelated ones

# Strong evidence in the training rows alone
HIGH_SCORE, HIGH_SCORE_ROWS = 4.5, 100  # frequent words that are not spurious seldom reach this score
SURE_SCORE = 6.0  # and rare ones seldom this one
MOST_ROWS = 500  # a word counts as at most so many rows, since its score grows with them
LEANING = 0.5  # in log-odds: a word's meaning points to a label, or a model relies on it
LIKE_WORDS = 10  # a word's nearest words, which may point to its label too
TELLING = 0.85  # the share of the usual evidence that the rest of a text keeps, if the feature is only an addition
TOPICAL, TOPICAL_WORDS = 0.1, 5  # labels are topics if more of the common words score high
RELATED = 1.3  # standard deviations over the vocabulary, for words that may belong to a label's name
NAMED = 2.6  # and for words that surely do
APART = 0.7  # the share of a mark's places that punctuation sets apart

# Themes and columns
ALIKE = 0.35  # the cosine from which a word belongs to a theme
THEME_WORDS = 3  # the fewest words of a theme, and the fewest rows of each
LEAST_GAP = 0.15  # between a theme's share of its label's rows and of the others
COLUMN_GAIN = 0.075  # the mean recall over chance from which a column is listed
DECIDES = 0.8  # the mean recall from which sources or a column decide the label
UNCLEAR, MOST_UNCLEAR = 0.4, 0.2  # standard deviations from the border of two sources, and the share of such rows
DEEP_EXCEPTIONS = 0.2  # of a source's rows with another label, the share among the half that is nearest to its theme
READS_LIKE = 1 / 3  # how far those rows must read like their own label's name, beside that label's usual rows
REVEALED = 0.75  # the mean recall with which counting words tells a column's values apart within a label

# Production
FEWEST_PRODUCTION = 100  # texts
SAME_LANGUAGE = 0.25  # how frequent the commonest training words must be in production, beside training
LEADING = 20  # the features that are tested against production
LEFT = 0.5  # a feature is gone, or broken, if less than this is left of its share, or of its correlation
FLATTERS = 0.2  # the mean recall over chance that a shortcut of the labelled production rows gives alone
UNLIKE = 0.1  # a text is unlike the training rows if it is further from them than all but this share of their own

# A model's shortcuts
CORRELATED = 0.1  # in probability: a label is more frequent among a feature's rows, or a model's prediction is
NEIGHBORS = 3  # the words that stand in for a word in turn
FEWEST_COMPARED = 5  # a label's rows with a feature, and without it

# Debiasing
HEADING_WORDS = 6  # the longest heading that moves with a feature which ends it
MOST_COST, MOST_GAP = 0.03, 0.1  # of a label's recall: from moving a removed feature, and with it against without
AFR_COST = 0.2  # of the accuracy on its own rows, from which AFR's weights are too sharp

# Choosing between models
GIVEN_UP = 0.25  # a recall below this is too low, however low another model's lowest is
NOTABLE_COST = 0.005  # of accuracy: a verdict names any greater cost of its advice
