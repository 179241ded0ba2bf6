# mgcv's side of smooths.py. The arguments are a job and the CSV file that it wrote.
suppressPackageStartupMessages(library(mgcv))

given <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(given[2])
best <- function(fit) min(replicate(3, system.time(fit())[["elapsed"]]))
if (given[1] == "curves") {
  terms <- sprintf("s(%s, bs = 'cr', k = %s)", grep("^w", names(rows), value = TRUE), given[3])
  formula <- reformulate(terms, "y")
  found <- list(
    plain = best(function() bam(formula, data = rows)),
    discrete = best(function() bam(formula, data = rows, discrete = TRUE))
  )
} else {
  k <- as.integer(given[3:4])
  fit <- function() bam(y ~ te(hr, temp, k = k) + workingday + yr, data = rows[!rows$held, ])
  held <- rows[rows$held == 1, ]
  found <- list(error = sqrt(mean((held$y - predict(fit(), held))^2)), seconds = best(fit))
}
cat(jsonlite::toJSON(found, auto_unbox = TRUE, digits = NA))
