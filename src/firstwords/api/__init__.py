"""The verbs: each joins the layers below into one whole job."""
