# Time cv.glmnet on each response of one site. The argument is the folder that lasso.py wrote.
suppressPackageStartupMessages(library(glmnet))

folder <- commandArgs(trailingOnly = TRUE)[1]
site <- jsonlite::read_json(file.path(folder, "site.json"))
folds <- unlist(site$folds)
read_matrix <- function(name) {
  path <- file.path(folder, name)
  matrix(readBin(path, "double", file.size(path) / 8), nrow = length(folds))
}
x <- read_matrix("columns")
responses <- read_matrix("responses")
profile <- read_matrix("profile")

# The first response is profiled. The projection is not timed.
profiled <- x - profile %*% crossprod(profile, x)
responses[, 1] <- responses[, 1] - profile %*% crossprod(profile, responses[, 1])

errors <- numeric(ncol(responses))
seconds <- system.time(for (k in seq_along(errors)) {
  fit <- cv.glmnet(
    if (k == 1) profiled else x, responses[, k],
    lambda = unlist(site$paths[[k]]), # NULL, for glmnet's own path, where none is given.
    foldid = folds, intercept = FALSE, standardize = FALSE
  )
  errors[k] <- min(fit$cvm)
})[["elapsed"]]

cat(jsonlite::toJSON(list(seconds = seconds, errors = errors), auto_unbox = TRUE, digits = NA))
