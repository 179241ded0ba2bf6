# Time one fit of mixed.py. The arguments are "teaching", or "curves" or "stroke" and a CSV file.
arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) > 1) rows <- read.csv(arguments[2], stringsAsFactors = TRUE)
if (arguments[1] == "teaching") {
  suppressPackageStartupMessages(library(lme4))
  took <- system.time(lmer(y ~ service * dept + (1 | s) + (1 | d), InstEval))
} else if (arguments[1] == "curves") {
  suppressPackageStartupMessages(library(mgcv))
  rows$site <- factor(rows$site)
  formula <- y ~ s(w, bs = "cr", k = 20) + x + s(w, site, bs = "fs", k = 7, xt = "cr")
  took <- system.time(bam(formula, data = rows, discrete = TRUE))
} else {
  suppressPackageStartupMessages(library(lme4))
  formula <- dead14 ~ splines::ns(sbp, 5) + age + conscious + aspirin + (1 + aspirin | hospital)
  took <- system.time(glmer(formula, rows, family = binomial))
}
cat(took[["elapsed"]])
