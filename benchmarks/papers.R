# Time svyglm with its design, or clm, each with a natural spline of 5 columns.
#
#   Rscript papers.R gaussian|binomial|clm PEOPLE.csv
suppressPackageStartupMessages({library(survey); library(ordinal); library(splines)})

args <- commandArgs(trailingOnly = TRUE)
people <- read.csv(args[2], stringsAsFactors = TRUE)
terms <- ~ ns(w, 5) + x + z + sex + race + smoking
design <- function() svydesign(~psu, strata = ~stratum, weights = ~weight, data = people, nest = TRUE)
job <- switch(args[1],
  gaussian = function() svyglm(update(terms, y ~ .), design()),
  binomial = function() svyglm(update(terms, event ~ .), design(), family = quasibinomial),
  clm = function() clm(update(terms, factor(grade) ~ .), data = people)
)
cat(jsonlite::toJSON(min(replicate(3, system.time(job())[["elapsed"]])), auto_unbox = TRUE))
