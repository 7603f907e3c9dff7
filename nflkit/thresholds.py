"""Every threshold of the audit and of cancelling. docs/audit.md has the rules that use them."""

# Counting
ENOUGH_ROWS = 30  # for a verdict on a feature, a theme of a label, or a balanced sample
CLEAR, LIKELY = 3.0, 2.0  # standard errors: for a finding, and for a doubt
USUALLY = 0.9  # the share that counts as nearly all
NEAR_COPY = 0.8  # the share of a row's runs of words that come from one other row

# Strong evidence in the training rows alone
HIGH_SCORE, HIGH_SCORE_ROWS = 4.5, 100  # frequent honest words seldom reach this score
SURE_SCORE = 6.0  # and rare ones seldom this one
MOST_ROWS = 500  # a word counts as at most so many rows, since its score grows with them
LEANING = 0.5  # in log-odds: a word's meaning leans to a label, or a model relies on it
TELLING = 0.85  # the share of the usual evidence that the rest of a text keeps, if the feature is only an addition
TOPICAL, TOPICAL_WORDS = 0.1, 5  # labels are topics if more of the common words lean beyond their meaning
RELATED = 1.3  # standard deviations over the vocabulary, for words that may belong to a label's name
APART = 0.7  # the share of a mark's places that punctuation sets apart

# Themes and columns
ALIKE = 0.35  # the cosine from which a word belongs to a theme
LEAST_GAP = 0.15  # between a theme's share of its label's rows and of the others
DECIDES = 0.8  # the mean recall from which sources or a column decide the label
UNCLEAR, MOST_UNCLEAR = 0.4, 0.2  # standard deviations from the border of two sources, and the share of such rows
DEEP_EXCEPTIONS = 0.2  # of a source's rows with another label, the share among the half that is nearest to its theme
READS_LIKE = 1 / 3  # how far those rows must read like their own label's name, beside that label's usual rows
REVEALED = 0.75  # the mean recall with which counting words tells a column's values apart within a label

# Production
FEWEST_PRODUCTION = 100  # texts
SAME_LANGUAGE = 0.25  # how frequent the commonest training words must be in production, beside training
LEFT = 0.5  # a feature is gone, or broken, if less than this is left of its share, or of its tie

# A model's shortcuts
TIED = 0.1  # in probability: a label is more frequent among a feature's rows, or a model's prediction is

# Cancelling
HEADING_WORDS = 6  # the longest heading that moves with a feature which ends it
MOST_COST, MOST_GAP = 0.03, 0.1  # of a label's recall: from moving a cancelled feature, and with it against without
