# Time a loop over the outcomes with each of mgcv's fitters.
#
#   Rscript many.R GENES.csv
suppressPackageStartupMessages(library(mgcv))

genes <- read.csv(commandArgs(trailingOnly = TRUE)[1])
genes$site <- factor(genes$site)
loop <- function(fitter, ...) system.time(
  for (y in grep("^gene", names(genes), value = TRUE))
    fitter(reformulate(c("s(age, bs = 'cr', k = 20)", "sex", "site"), y), data = genes, ...)
)[["elapsed"]]
seconds <- list(gam = loop(gam, method = "REML"), bam = loop(bam, discrete = TRUE))
cat(jsonlite::toJSON(seconds, auto_unbox = TRUE))
