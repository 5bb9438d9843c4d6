"""What runs in the task's own interpreter, where tracegrad-agent may not be installed.

So these modules import only the standard library, and each other by relative name.

    worker
      keeper      adopts the tasks if the server ends first, so that their exit codes are never lost
        server    imports the libraries once, then forks on request; it runs none of the user's code
          task
"""
