# Time a loop of mgcv's REML fits, each with one point of its curve and that point's error.
#
#   Rscript small.R SAMPLES.csv
suppressPackageStartupMessages(library(mgcv))

rows <- read.csv(commandArgs(trailingOnly = TRUE)[1])
rows$site <- factor(rows$site)
samples <- split(rows, rows$sample)
loop <- function() for (own in samples) {
  fit <- gam(y ~ 0 + site + site:x + s(w, bs = "cr", k = 20), data = own, method = "REML")
  predict(fit, transform(own[1, ], w = 0.5), type = "terms", terms = "s(w)", se.fit = TRUE)
}
cat(jsonlite::toJSON(min(replicate(3, system.time(loop())[["elapsed"]])), auto_unbox = TRUE))
